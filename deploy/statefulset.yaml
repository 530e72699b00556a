# Three gateways that store each event before they answer 202, each on a volume of its own.
# Any of them shows any job. It needs the namespace and the replicas of kubernetes.yaml:
#
#   kubectl apply -f deploy/kubernetes.yaml -f deploy/statefulset.yaml
#   kubectl -n fanout port-forward service/courier 8080:80
#   curl -i -d hello http://127.0.0.1:8080/events
#
# The answer's Location is the job's report. Only its own pod delivers a spool's jobs, so before
# you scale down, send the last pods no more events and wait for their fanout_spool_pending to be 0.

apiVersion: v1
kind: ConfigMap
metadata:
  name: courier
  namespace: fanout
data:
  courier.conf: |
    load_module modules/ngx_http_fanout_module.so;

    events {}

    http {
        resolver kube-dns.kube-system.svc.cluster.local valid=5s;
        fanout_spool /var/lib/nginx/volume/spool max_size=1g;

        map $sent_http_fanout_job $job_page {
            ""      "";
            default /jobs/$sent_http_fanout_job;
        }

        server {
            listen 8080;

            # The name is looked up for each attempt, where fanout_each would store addresses.
            location = /events {
                fanout_task replica http://replicas.fanout.svc.cluster.local:8081 forward;
                fanout_require 0;
                fanout_stragglers persist;
                add_header Location $job_page always;
            }

            location ~ ^/jobs/(\w+)$ {
                fanout_each http://couriers.fanout.svc.cluster.local:8080/own-jobs/$1;
                fanout_require 1;
                fanout_stragglers cancel;
                fanout_format raw;
                fanout_timeout 5s;
            }

            location ~ ^/own-jobs/(\w+)$ { fanout_job $1; }

            location = /metrics { fanout_metrics; }

            location = /healthz {
                access_log off;
                return 204;
            }
        }
    }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: courier
  namespace: fanout
spec:
  serviceName: couriers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: courier}
  template:
    metadata:
      labels: {app: courier}
    spec:
      securityContext:
        runAsNonRoot: true
        # The image's group. Only a new volume is changed, so the spool's files stay private.
        fsGroup: 33
        fsGroupChangePolicy: OnRootMismatch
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
            - {name: conf, mountPath: /etc/nginx/nginx.conf, subPath: courier.conf}
            - {name: spool, mountPath: /var/lib/nginx/volume}
      volumes:
        - name: conf
          configMap: {name: courier}
  # A block device: SQLite's log does not work on a network file system.
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: courier
  namespace: fanout
spec:
  selector: {app: courier}
  ports:
    - {port: 80, targetPort: 8080}
---
# Headless: the race for a job goes to every address of this name.
apiVersion: v1
kind: Service
metadata:
  name: couriers
  namespace: fanout
spec:
  clusterIP: None
  selector: {app: courier}
  ports:
    - port: 8080
