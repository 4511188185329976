# The daemon. First put framecastd.toml, and the files that it names, in a secret:
#   kubectl create secret generic framecastd --from-file=deploy/secrets
# Its certificate must name the service. For more than one replica, the file needs [etcd].
apiVersion: apps/v1
kind: Deployment
metadata:
  name: framecastd
spec:
  replicas: 1
  # Two daemons with no etcd would each know half of the members.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: framecastd}
  template:
    metadata:
      labels: {app: framecastd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9461"
    spec:
      automountServiceAccountToken: false
      # The service's own variables would start with FRAMECASTD_ too.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: framecastd
          image: framecast:0.1.0
          env:
            - {name: FRAMECASTD_METRICS, value: "0.0.0.0:9461"}
          ports:
            - {name: grpc, containerPort: 7461}
            - {name: metrics, containerPort: 9461}
          # The kubelet's gRPC probe has no TLS.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/framecast, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: framecastd, defaultMode: 288}
---
apiVersion: v1
kind: Service
metadata:
  name: framecastd
spec:
  selector: {app: framecastd}
  ports:
    - {name: grpc, port: 7461, targetPort: grpc}
