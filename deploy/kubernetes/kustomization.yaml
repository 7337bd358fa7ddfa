apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../nginx
  - storage.yaml
  - serving.yaml
  - scaling.yaml
  - training.yaml
# Set newName to where you pushed the Dockerfile's cpu and train targets.
images:
  - {name: segue-cpu, newName: registry.example/segue-cpu, newTag: 0.3.0}
  - {name: segue-train, newName: registry.example/segue-train, newTag: 0.3.0}
