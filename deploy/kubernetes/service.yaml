apiVersion: v1
kind: Service
metadata:
  name: litebd
spec:
  selector: {app: litebd}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# The model is suspect, and serving needs no outbound connection.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: litebd
spec:
  podSelector:
    matchLabels: {app: litebd}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8000}]
