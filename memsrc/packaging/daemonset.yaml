# The namespace must allow the "privileged" Pod Security level, for the capabilities and host paths.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memsrc
  labels:
    app.kubernetes.io/name: memsrc
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memsrc
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memsrc
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9745"
    spec:
      automountServiceAccountToken: false
      # A Service named memsrc would set MEMSRC_* variables of its own.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: memsrc
          # Build it from the Containerfile and push it to your registry.
          image: memsrc:0.1.0
          # Most virtual nodes have no memory sampling: select the others, or add `--source, faults`.
          args: [serve, --listen, "0.0.0.0:9745", --host-root, /host]
          ports:
            - name: metrics
              containerPort: 9745
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 60
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            # Kubernetes gives added capabilities only to user 0.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Where perf_event_paranoid is above 2, add SYS_ADMIN and allow privilege escalation.
              add: [BPF, PERFMON]
          volumeMounts:
            - { name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true }
            # Only the names of these files are read. /run would also hand over the runtime's socket.
            - { name: container-logs, mountPath: /host/var/log/containers, readOnly: true }
            - { name: pod-logs, mountPath: /host/var/log/pods, readOnly: true }
      volumes:
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup } }
        - { name: container-logs, hostPath: { path: /var/log/containers } }
        - { name: pod-logs, hostPath: { path: /var/log/pods } }
