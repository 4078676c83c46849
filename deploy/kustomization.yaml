apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/deployment.yaml
  - kubernetes/service.yaml
  - kubernetes/scaling.yaml
configMapGenerator:
  - name: litebd-nginx
    files:
      - nginx/nginx.conf
      - nginx/listen.conf
      - nginx/upstreams.conf
images:
  - name: litebd
    newTag: "1"
