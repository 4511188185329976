<!-- As its guide advises for throughput: the largest messages, large socket buffers and a high write watermark.
     The watermark holds eight frames, which was faster than 500 kB, 2 MB or 4 MB. -->
<CycloneDDS>
  <Domain id="any">
    <General>
      <Interfaces><NetworkInterface name="lo" multicast="true"/></Interfaces>
      <AllowMulticast>true</AllowMulticast>
      <MaxMessageSize>65500B</MaxMessageSize>
      <FragmentSize>62000B</FragmentSize>
    </General>
    <Internal>
      <SocketReceiveBufferSize max="10MB"/>
      <Watermarks><WhcHigh>8MB</WhcHigh></Watermarks>
    </Internal>
  </Domain>
</CycloneDDS>
