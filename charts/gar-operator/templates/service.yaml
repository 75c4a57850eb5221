apiVersion: v1
kind: Service
metadata:
  {{- include "gar-operator.metadata" . | nindent 2 }}
spec:
  # Headless: each replica has its own metrics, so there is nothing to balance.
  clusterIP: None
  selector:
    {{- include "gar-operator.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
