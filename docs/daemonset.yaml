# An example: snag on every node of a cluster. fleet.md explains it, and how to make the image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: snag
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: snag
  template:
    metadata:
      labels:
        app.kubernetes.io/name: snag
    spec:
      # -a covers snag's own PID namespace, so that must be the node's.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: snag
          image: registry.example.com/snag:0.1.0
          command: ["snag", "record", "-a", "--push", "$(SNAG_URL)", "--label", "host=$(NODE_NAME)"]
          env:
            - name: SNAG_URL
              value: http://pyroscope.pyroscope.svc:4040
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          # Its keys are SNAG_PUSH_TOKEN, SNAG_PUSH_TENANT and so on.
          envFrom:
            - secretRef:
                name: snag-push
                optional: true
          securityContext:
            privileged: true
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            limits:
              memory: 1Gi
