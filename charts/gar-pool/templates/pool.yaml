{{- $spec := deepCopy .Values.spec }}
{{- if not (or $spec.organization $spec.enterprise) }}
{{- fail "set spec.organization or spec.enterprise" }}
{{- end }}

{{- $runner := dict "name" "runner" }}
{{- range $field, $value := .Values.runner }}
{{- if $value }}
{{- $_ := set $runner $field $value }}
{{- end }}
{{- end }}
{{- $pod := $spec.podTemplateSpec.spec }}
{{- $containers := $pod.containers | default list }}
{{- $names := list }}
{{- range $containers }}
{{- $names = append $names .name }}
{{- end }}
{{- if not (has "runner" $names) }}
{{- $_ := set $pod "containers" (prepend $containers $runner) }}
{{- end -}}

apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: {{ .Values.nameOverride | default .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
