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
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: train
              image: segue-train
              args:
                - train
                - /data/events.parquet
                - --items=/data/items.parquet
                - --out=/bundle
                - --max-minutes=120
                - --keep=7
              env:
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
