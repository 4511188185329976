# A subscriber with a GPU and an RDMA card, to copy for programs of your own. It needs NVIDIA's device plugin,
# the RDMA shared device plugin, an image with the kernels, and a secret:
#   docker build -f deploy/Dockerfile --build-arg CI=true -t framecast:0.2.0-cuda .
#   kubectl create secret generic framecast-analysis --from-file=ca.crt --from-file=analysis.token
apiVersion: apps/v1
kind: Deployment
metadata:
  name: framecast-viewer
spec:
  replicas: 1
  selector:
    matchLabels: {app: framecast-viewer}
  template:
    metadata:
      labels: {app: framecast-viewer}
    spec:
      # Most pod networks carry no multicast. This also lets pods on one node share frames with no copy.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      containers:
        - name: viewer
          image: framecast:0.2.0-cuda
          command: [framecast, sub, camera/front, --memory, cuda, --delivery, latest]
          env:
            - {name: FRAMECAST_CONTROL, value: "framecastd:7461"}
            - {name: FRAMECAST_TLS_CA, value: /etc/framecast/ca.crt}
            - {name: FRAMECAST_TOKEN_FILE, value: /etc/framecast/analysis.token}
          resources:
            limits:
              nvidia.com/gpu: 1
              # The name is the one in that plugin's configuration.
              rdma/rdma_shared_device_a: 1
              memory: 4Gi
          securityContext:
            # To pin memory. A pod cannot raise its memlock limit, and only root keeps an added capability.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: credentials, mountPath: /etc/framecast, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: framecast-analysis}
