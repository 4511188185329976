# The daemon. First put framecastd.toml, and the files that it names, in a secret:
#   kubectl create secret generic framecastd --from-file=deploy/secrets
# Its certificate must name the service. For several daemons, add [etcd] to the file, give each a Deployment
# and a Service of its own, and list every Service in FRAMECAST_CONTROL: clients must be able to choose.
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
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: framecastd
          image: framecast:0.2.0
          env:
            - {name: FRAMECASTD_METRICS, value: "0.0.0.0:9461"}
            - {name: FRAMECASTD_PUBLIC_METRICS, value: "true"}
            # Most pod networks carry none. Take this out for one that does, or for RDMA.
            - {name: FRAMECASTD_NETWORK_MULTICAST, value: "false"}
          ports:
            - {name: grpc, containerPort: 7461}
            - {name: metrics, containerPort: 9461}
          # The kubelet's gRPC probe has no TLS. This one also fails while etcd is out of reach.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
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
---
# The metrics have no TLS and no rights, so only the namespace "monitoring" may read them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: framecastd
spec:
  podSelector:
    matchLabels: {app: framecastd}
  ingress:
    - ports: [{port: grpc}]
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
