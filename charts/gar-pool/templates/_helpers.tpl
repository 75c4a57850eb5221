{{/*
Takes two maps, and writes the second over the first: maps merge, null removes a key, and anything else replaces.
Helm's mergeOverwrite would keep the null.
*/}}
{{- define "gar-pool.overlay" -}}
{{- $base := first . }}
{{- range $key, $value := last . }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $base $key }}
{{- else if kindIs "map" $value }}
{{- if not (kindIs "map" (get $base $key)) }}
{{- $_ := set $base $key dict }}
{{- end }}
{{- include "gar-pool.overlay" (list (get $base $key) $value) }}
{{- else }}
{{- $_ := set $base $key $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* One pool, from its name, namespace, labels, annotations, spec and runner. */}}
{{- define "gar-pool.pool" -}}
{{- $spec := .spec }}
{{- if not (or $spec.organization $spec.enterprise) }}
{{- fail (printf "pool %s: set spec.organization or spec.enterprise" .name) }}
{{- end }}

{{- $runner := dict "name" "runner" }}
{{- range $field, $value := .runner }}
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
  name: {{ .name | quote }}
  namespace: {{ .namespace | quote }}
  {{- with .labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
