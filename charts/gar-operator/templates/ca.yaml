{{- if .Values.caBundle.pem -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gar-operator.caConfigMap" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gar-operator.labels" . | nindent 4 }}
data:
  {{- dict .Values.caBundle.key .Values.caBundle.pem | toYaml | nindent 2 }}
{{- end }}
