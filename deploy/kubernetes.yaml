# Three gateways, any of which broadcasts a request to every pod behind a headless service.
# Push the image to a registry that your cluster reads, and name it in both Deployments. Then:
#
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl -n fanout port-forward service/gateway 8080:80
#   curl http://127.0.0.1:8080/

apiVersion: v1
kind: Namespace
metadata:
  name: fanout
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nginx
  namespace: fanout
data:
  gateway.conf: |
    load_module modules/ngx_http_fanout_module.so;

    events {}

    http {
        resolver kube-dns.kube-system.svc.cluster.local valid=5s;

        server {
            listen 8080;

            # nginx's resolver applies no search domains, so the name is written in full.
            location / {
                fanout_each http://replicas.fanout.svc.cluster.local:8081;
                fanout_timeout 5s;
            }

            location = /healthz {
                access_log off;
                return 204;
            }
        }
    }
  replica.conf: |
    events {}

    http {
        server {
            listen 8081;
            default_type application/json;
            return 200 '{"pod": "$hostname", "address": "$server_addr:$server_port"}';
        }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  namespace: fanout
spec:
  replicas: 3
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      securityContext:
        runAsNonRoot: true
      containers:
        - name: nginx
          image: ngx-http-fanout:0.3.0
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          volumeMounts:
            - {name: conf, mountPath: /etc/nginx/nginx.conf, subPath: gateway.conf}
      volumes:
        - name: conf
          configMap: {name: nginx}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
  namespace: fanout
spec:
  selector: {app: gateway}
  ports:
    - {port: 80, targetPort: 8080}
---
# Stands in for your application.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: replica
  namespace: fanout
spec:
  replicas: 5
  selector:
    matchLabels: {app: replica}
  template:
    metadata:
      labels: {app: replica}
    spec:
      securityContext:
        runAsNonRoot: true
      containers:
        - name: nginx
          image: ngx-http-fanout:0.3.0
          ports:
            - containerPort: 8081
          readinessProbe:
            tcpSocket: {port: 8081}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: conf, mountPath: /etc/nginx/nginx.conf, subPath: replica.conf}
      volumes:
        - name: conf
          configMap: {name: nginx}
---
# Headless: its name resolves to the address of every ready pod.
apiVersion: v1
kind: Service
metadata:
  name: replicas
  namespace: fanout
spec:
  clusterIP: None
  selector: {app: replica}
  ports:
    - port: 8081
