apiVersion: apps/v1
kind: Deployment
metadata:
  name: segue
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: segue}
  template:
    metadata:
      labels: {app: segue}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Or the Service below would set SEGUE_PORT to tcp://ADDRESS:80.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Draining, and then up to 25 s for the requests in flight.
      terminationGracePeriodSeconds: 45
      # The proxy finds Segue by the same name as under Compose.
      hostAliases:
        - {ip: 127.0.0.1, hostnames: [segue]}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: segue}
      containers:
        - name: segue
          image: segue-cpu
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: SEGUE_WORKERS, value: "2"}
            # Segue outlasts the proxy beside it.
            - {name: SEGUE_DRAIN_SECONDS, value: "15"}
            - {name: SEGUE_JOURNAL, value: "true"}
            - name: SEGUE_API_KEY
              valueFrom:
                secretKeyRef: {name: segue, key: api-key}
            - name: SEGUE_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: segue, key: admin-key}
            - name: SEGUE_REDIS_URL
              valueFrom:
                secretKeyRef: {name: segue, key: redis-url}
            - name: SEGUE_ERASURE_KEY
              valueFrom:
                secretKeyRef: {name: segue, key: erasure-key, optional: true}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundle, mountPath: /bundle, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: proxy
          image: nginxinc/nginx-unprivileged:1.28-alpine
          ports:
            - {name: proxy, containerPort: 8080}
          resources:
            requests: {cpu: 250m, memory: 64Mi}
            limits: {memory: 512Mi}
          readinessProbe:
            tcpSocket: {port: proxy}
          lifecycle:
            # Callers go on arriving for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: proxy, mountPath: /etc/nginx/nginx.conf, subPath: nginx.conf, readOnly: true}
            - {name: proxy-tmp, mountPath: /tmp}
      volumes:
        - name: proxy
          configMap: {name: segue-proxy}
        - name: proxy-tmp
          emptyDir: {}
        - name: bundle
          persistentVolumeClaim: {claimName: segue-bundle, readOnly: true}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: segue
spec:
  selector: {app: segue}
  ports:
    - {name: http, port: 80, targetPort: proxy}
