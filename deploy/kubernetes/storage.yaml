# Training writes versions here, and every replica follows the file `current`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: segue-bundle
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
# Your export writes events.parquet and items.parquet here. Training keeps its cache beside them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: segue-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
