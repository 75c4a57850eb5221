{{- define "gar-operator.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gar-operator.fullname" -}}
{{- $name := include "gar-operator.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gar-operator.selector" -}}
app.kubernetes.io/name: {{ include "gar-operator.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gar-operator.labels" -}}
{{ include "gar-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object in the release's namespace, with `labels` last so that more can follow. */}}
{{- define "gar-operator.metadata" -}}
name: {{ include "gar-operator.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gar-operator.labels" . | nindent 2 }}
{{- end }}

{{- define "gar-operator.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "gar-operator.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* The served namespaces, comma-separated; empty for all of them. */}}
{{- define "gar-operator.namespaces" -}}
{{- if not .Values.clusterScoped }}
{{- .Values.watchNamespace | default .Release.Namespace | join "," | nospace | splitList "," | uniq | join "," }}
{{- end }}
{{- end }}

{{/* The Secret that holds the operator's own credential; empty if it has none. */}}
{{- define "gar-operator.credentialSecret" -}}
{{- if and .Values.githubapp.enabled .Values.github.tokenSecret }}
{{- fail "set githubapp.enabled or github.tokenSecret, not both" }}
{{- else if .Values.githubapp.enabled }}
{{- .Values.githubapp.existingSecret | default (include "gar-operator.fullname" .) }}
{{- else }}
{{- .Values.github.tokenSecret }}
{{- end }}
{{- end }}

{{/* The ConfigMap that holds extra certificate authorities; empty if there are none. */}}
{{- define "gar-operator.caConfigMap" -}}
{{- if and .Values.caBundle.pem .Values.caBundle.existingConfigMap }}
{{- fail "set caBundle.pem or caBundle.existingConfigMap, not both" }}
{{- else if .Values.caBundle.pem }}
{{- include "gar-operator.fullname" . }}-ca
{{- else }}
{{- .Values.caBundle.existingConfigMap }}
{{- end }}
{{- end }}

{{/* Server-side apply refuses a repeated variable, so one in `extraEnv` replaces the chart's. */}}
{{- define "gar-operator.env" -}}
{{- $owners := list }}
{{- range $namespace, $allowed := .Values.allowedOwners }}
{{- $owners = append $owners (printf "%s=%s" $namespace (join "," $allowed)) }}
{{- end }}
{{- /* `helm upgrade --reuse-values` leaves out the defaults that an earlier chart lacked. */}}
{{- $chargeback := .Values.monitoring.chargeback | default dict }}
{{- $values := dict
  "WATCH_NAMESPACE" (include "gar-operator.namespaces" .)
  "GITHUB_V3_API_URL" .Values.github.apiEndpoint
  "GAR_CREDENTIAL_DIR" (and (include "gar-operator.credentialSecret" .) "/etc/gar-operator/credential")
  "GAR_CA_FILE" (and (include "gar-operator.caConfigMap" .) "/etc/gar-operator/ca/ca.crt")
  "GAR_ALLOWED_OWNERS" (join ";" $owners)
  "GAR_CHARGEBACK_REPOSITORIES" (and $chargeback.enabled ($chargeback.maxRepositories | default 100 | toString))
  "HTTPS_PROXY" .Values.proxy.url
  "HTTP_PROXY" .Values.proxy.url
  "NO_PROXY" .Values.proxy.noProxy
  "RUST_LOG" .Values.log.filter
}}
{{- $env := dict }}
{{- range $name, $value := $values }}
{{- if $value }}
{{- $_ := set $env $name (dict "name" $name "value" $value) }}
{{- end }}
{{- end }}
{{- with .Values.proxy.existingSecret }}
{{- $source := dict "secretKeyRef" (dict "name" . "key" "url") }}
{{- range $name := list "HTTPS_PROXY" "HTTP_PROXY" }}
{{- $_ := set $env $name (dict "name" $name "valueFrom" $source) }}
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
{{- $_ := unset $env .name }}
{{- end }}
{{- $list := list }}
{{- range $env }}
{{- $list = append $list . }}
{{- end }}
{{- concat $list .Values.extraEnv | toYaml }}
{{- end }}
