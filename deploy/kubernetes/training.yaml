apiVersion: batch/v1
kind: CronJob
metadata:
  name: segue-train
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 21600
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            # Only some drivers apply this to a ReadWriteMany volume: see storage.yaml.
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          initContainers:
            - name: export
              image: segue-train
              args: [export, /bundle, --out=/data/export]
              env:
                - name: SEGUE_REDIS_URL
                  valueFrom:
                    secretKeyRef: {name: segue, key: redis-url}
                - name: SEGUE_ERASURE_KEY
                  valueFrom:
                    secretKeyRef: {name: segue, key: erasure-key, optional: true}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
          containers:
            - name: train
              image: segue-train
              args:
                - train
                - /data/events.parquet
                - /data/export
                - --items=/data/items.parquet
                - --out=/bundle
                - --max-minutes=120
                - --keep=7
              env:
                # With the store, training skips the users who have been erased.
                - name: SEGUE_REDIS_URL
                  valueFrom:
                    secretKeyRef: {name: segue, key: redis-url}
                - name: SEGUE_ERASURE_KEY
                  valueFrom:
                    secretKeyRef: {name: segue, key: erasure-key, optional: true}
                - {name: SEGUE_CACHE_DIR, value: /data/cache}
                - {name: HF_HOME, value: /data/cache/huggingface}
                # torch would start a thread for each core of the node.
                - name: OMP_NUM_THREADS
                  valueFrom:
                    resourceFieldRef: {resource: limits.cpu}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: bundle, mountPath: /bundle}
                - {name: data, mountPath: /data}
          volumes:
            - name: bundle
              persistentVolumeClaim: {claimName: segue-bundle}
            - name: data
              persistentVolumeClaim: {claimName: segue-data}
