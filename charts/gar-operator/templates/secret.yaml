{{- with .Values.githubapp }}
{{- if and .enabled (not .existingSecret) }}
{{- $id := required "githubapp.enabled needs githubapp.integrationId, or githubapp.existingSecret" .integrationId }}
{{- $key := required "githubapp.enabled needs githubapp.privateKey, or githubapp.existingSecret" .privateKey }}
{{- /* Helm reads 1234567 from a values file as a float, and would print 1.234567e+06. */}}
{{- if kindIs "float64" $id }}
{{- $id = int64 $id }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "gar-operator.metadata" $ | nindent 2 }}
data:
  GITHUB_APP_INTEGRATION_ID: {{ toString $id | b64enc | quote }}
  GITHUB_APP_PRIVATE_KEY: {{ b64enc $key | quote }}
{{- end }}
{{- end }}
