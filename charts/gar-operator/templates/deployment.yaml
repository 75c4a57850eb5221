{{- $credential := include "gar-operator.credentialSecret" . }}
{{- $ca := include "gar-operator.caConfigMap" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gar-operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "gar-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "gar-operator.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- with .Values.caBundle.pem }}
      {{- /* Roots are read at start-up, so new ones must restart the pods. */}}
      {{- $_ := set $annotations "checksum/ca" (sha256sum .) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gar-operator.serviceAccount" . }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: operator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --enable-leader-election
            - --leader-election-id={{ .Values.leaderElection.id }}
            - --metrics-addr=:8080
            - --health-probe-addr=:8081
            - --log-format={{ .Values.log.format }}
          env:
            {{- include "gar-operator.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- if or $credential $ca .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $credential }}
            - name: credential
              mountPath: /etc/gar-operator/credential
              readOnly: true
            {{- end }}
            {{- if $ca }}
            - name: ca
              mountPath: /etc/gar-operator/ca
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $credential $ca .Values.extraVolumes }}
      volumes:
        {{- with $credential }}
        - name: credential
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with $ca }}
        - name: ca
          configMap:
            name: {{ quote . }}
            items:
              - key: {{ quote $.Values.caBundle.key }}
                path: ca.crt
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "gar-operator.selector" . | nindent 20 }}
      {{- end }}
      {{- range $field, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" "topologySpreadConstraints" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
