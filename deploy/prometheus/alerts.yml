groups:
  - name: framecast
    rules:
      - alert: FramecastDaemonDown
        # The job of prometheus.yml, or the label of the Kubernetes pod.
        expr: up{job="framecast"} == 0 or up{app="framecastd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon at {{ $labels.instance }} does not answer. Frames flow, but nobody can join there.

      - alert: FramecastEtcdLost
        expr: framecast_daemon_serving == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon at {{ $labels.instance }} has lost etcd. Frames flow, but nobody can join there.

      - alert: FramecastFramesLost
        expr: sum by (stream, subscriber, cause) (increase(framecast_subscriber_lost_frames_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Subscriber {{ $labels.subscriber }} of {{ $labels.stream }} has lost frames; the cause is {{ $labels.cause }}.

      - alert: FramecastFramesGivenUp
        expr: sum by (stream) (increase(framecast_publisher_given_up_frames_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: No worker finished some frames of {{ $labels.stream }}.

      - alert: FramecastSubscriberDropped
        expr: sum by (stream) (increase(framecast_publisher_dropped_subscribers_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A subscriber of {{ $labels.stream }} stalled or died. The publisher's log names it.

      - alert: FramecastHeldBack
        expr: max by (stream, subscriber) (framecast_publisher_held_back) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Subscriber {{ $labels.subscriber }} holds {{ $labels.stream }} back.

      - alert: FramecastNoPublisher
        expr: max by (stream) (framecast_stream_publishers) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} has subscribers and no publisher.

      - alert: FramecastManyRepairs
        expr: >-
          sum by (stream, subscriber) (rate(framecast_subscriber_repairs_total[5m]))
          / sum by (stream, subscriber) (rate(framecast_subscriber_packets_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The link to {{ $labels.subscriber }} loses over 1% of the packets of {{ $labels.stream }}.

      - alert: FramecastNoMulticast
        expr: max by (stream, subscriber, host) (framecast_subscriber_path{transport="tcp"}) == 1 unless on () framecast_daemon_multicast == 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Subscriber {{ $labels.subscriber }} gets {{ $labels.stream }} by tcp. Run framecast doctor --peer on {{ $labels.host }}.

      - alert: FramecastCertificateExpires
        expr: framecast_daemon_certificate_expiry_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The daemon's {{ $labels.setting }} expires within 30 days. Replace its file.

      - alert: FramecastSettingsOutdated
        expr: framecast_daemon_settings_outdated == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon cannot use its changed settings, so the old rights still hold. Its log says why.

      - alert: FramecastCallsRefused
        expr: sum by (status) (increase(framecast_daemon_calls_total{status=~"UNAUTHENTICATED|PERMISSION_DENIED|RESOURCE_EXHAUSTED"}[5m])) > 0
        labels: {severity: info}
        annotations:
          summary: Calls were refused as {{ $labels.status }}. Each caller was told why.
