# A ring of three. Make its secret first:
#   kubectl create secret generic ringcached --from-literal=secret="$(openssl rand -base64 32)"
# Applications use the router of kubernetes-sidecar.yml, or else the Service ringcached:11211.
# Any pod can connect, unless a NetworkPolicy or -Y says otherwise.
apiVersion: v1
kind: Service
metadata:
  name: ringcached
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {app.kubernetes.io/name: ringcached}
  ports:
    - {name: memcached, port: 11211}
---
apiVersion: v1
kind: Service
metadata:
  name: ringcached-peers
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  publishNotReadyAddresses: true # pods must find each other in order to become ready
  selector: {app.kubernetes.io/name: ringcached}
  ports:
    - {name: peer, port: 11311}
    - {name: http, port: 11280}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringcached
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ringcached}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringcached
spec:
  serviceName: ringcached-peers
  replicas: 3
  podManagementPolicy: Parallel # --expect waits for all three
  minReadySeconds: 30 # time for a restarted pod to catch up before the next one stops
  selector:
    matchLabels: {app.kubernetes.io/name: ringcached}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ringcached}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 11211
        runAsGroup: 11211
        fsGroup: 11211
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: ringcached}
      containers:
        - name: ringcached
          image: ringcached:0.2.0
          args:
            - --listen=* # IPv4 and IPv6
            - --memory-limit=1024
            - --data-dir=/data/ringcached-data
            - --secret-file=/etc/ringcached/secret
            - --http-listen=*:11280
            - --peer-listen=*:11311
            - --advertise=$(POD_NAME).ringcached-peers:11311
            - --advertise-client=$(POD_NAME).ringcached-peers:11211
            - --join=ringcached-0.ringcached-peers:11311,ringcached-1.ringcached-peers:11311,ringcached-2.ringcached-peers:11311
            - --expect=3
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: memcached, containerPort: 11211}
            - {name: peer, containerPort: 11311}
            - {name: http, containerPort: 11280}
          lifecycle:
            # The Service goes on sending new connections for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "10"]}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secret, mountPath: /etc/ringcached, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: ringcached, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
