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
      terminationGracePeriodSeconds: 140  # the wait before stopping, and a request's 120 seconds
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
          # docs/operations.md derives the memory from config.properties and the gateway's limits.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}  # on a GPU node, add nvidia.com/gpu: 1
          # Through nginx, because TorchServe binds loopback. A pod with no worker for five minutes restarts.
          livenessProbe:
            httpGet: {path: /ready, port: 8000}
            timeoutSeconds: 6
            periodSeconds: 30
            failureThreshold: 10
          lifecycle:
            preStop:
              # Until nginx has drained, and so holds no connection to port 8080.
              exec:
                command: [sh, -c, "sleep 15; while grep -q ':1F90 01 ' /proc/net/tcp; do sleep 1; done"]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /tmp}
        - name: nginx
          image: nginx:1.30-alpine
          command: [nginx, -p, /tmp, -e, stderr, -c, /etc/litebd/nginx.conf, -g, "daemon off;"]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 500m, memory: 512Mi}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 6
            periodSeconds: 10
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
        - {name: nginx-work, emptyDir: {sizeLimit: 1Gi}}
        - name: nginx-config
          projected:
            sources:
              - configMap: {name: litebd-nginx}
              - secret:
                  name: litebd-tokens
                  items: [{key: tokens.conf, path: secrets/tokens.conf}]
