apiVersion: apps/v1
kind: Deployment
metadata:
  name: litebd
spec:
  selector:
    matchLabels: {app: litebd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: litebd}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: torchserve
          image: litebd
          env:
            # torch would otherwise start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {cpu: "2", memory: 4Gi}  # on a GPU node, add nvidia.com/gpu: 1
          # Through nginx, because TorchServe binds loopback. A pod with no worker for five minutes restarts.
          livenessProbe:
            httpGet: {path: /ready, port: 8000}
            timeoutSeconds: 12
            periodSeconds: 30
            failureThreshold: 10
          lifecycle:
            preStop:
              exec: {command: [sleep, "15"]}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /tmp}
        - name: nginx
          image: nginx:1.28-alpine
          command: [nginx, -p, /tmp, -e, stderr, -c, /etc/litebd/nginx.conf, -g, "daemon off;"]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 500m, memory: 384Mi}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 12
            periodSeconds: 5
            failureThreshold: 2
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext: *confined
          volumeMounts:
            - {name: nginx-work, mountPath: /tmp}
            - {name: nginx-config, mountPath: /etc/litebd, readOnly: true}
      volumes:
        - {name: work, emptyDir: {sizeLimit: 4Gi}}
        - {name: nginx-work, emptyDir: {sizeLimit: 10Gi}}
        - name: nginx-config
          projected:
            sources:
              - configMap: {name: litebd-nginx}
              - secret:
                  name: litebd-tokens
                  items: [{key: tokens.conf, path: secrets/tokens.conf}]
