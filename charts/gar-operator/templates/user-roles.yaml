{{- /* `helm upgrade --reuse-values` leaves out the defaults that an earlier chart lacked. */}}
{{- $roles := .Values.rbac.userRoles | default dict }}
{{- if dig "create" (and .Values.rbac.create .Values.clusterScoped) $roles }}
{{- range $role, $aggregates := dict "view" (dig "aggregateViewTo" (list "view") $roles) "edit" $roles.aggregateEditTo }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gar-operator.fullname" $ }}-{{ $role }}
  labels:
    {{- include "gar-operator.labels" $ | nindent 4 }}
    {{- range $aggregates }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [garo.tietoevry.com]
    resources: [githubactionrunners]
    verbs: [get, list, watch]
  - apiGroups: [garo.tietoevry.com]
    resources: [githubactionrunners/status, githubactionrunners/scale]
    verbs: [get]
  {{- if eq $role "edit" }}
  # Not the status: the operator re-runs the jobs that it names.
  - apiGroups: [garo.tietoevry.com]
    resources: [githubactionrunners]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [garo.tietoevry.com]
    resources: [githubactionrunners/scale]
    verbs: [update, patch]
  {{- end }}
{{- end }}
{{- end }}
