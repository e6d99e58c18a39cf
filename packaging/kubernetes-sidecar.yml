# An application that reaches the ring of kubernetes.yml, in the same namespace, at 127.0.0.1:11211.
# Needs Kubernetes 1.29 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: application
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: application}
  template:
    metadata:
      labels: {app.kubernetes.io/name: application}
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 11211 # lets the router read the secret
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: ringcached-router
          image: ringcached:0.2.0
          restartPolicy: Always # a sidecar: ready before the application starts, stopped after it
          args:
            - --router
            - --threads=1
            - --secret-file=/etc/ringcached/secret
            - --http-listen=*:11280
            - --join=ringcached-0.ringcached-peers:11311,ringcached-1.ringcached-peers:11311,ringcached-2.ringcached-peers:11311
          startupProbe:
            httpGet: {path: /readyz, port: 11280}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: 11280}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ringcached-secret, mountPath: /etc/ringcached, readOnly: true}
      containers:
        - name: application
          image: your-application
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: ringcached-secret
          secret: {secretName: ringcached, defaultMode: 0440}
