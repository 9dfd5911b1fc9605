{{- define "logitd.name" -}}
{{- ternary .Release.Name (printf "%s-logitd" .Release.Name) (contains "logitd" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "logitd.selector" -}}
app.kubernetes.io/name: logitd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "logitd.labels" -}}
{{ include "logitd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "logitd.device" -}}
{{- if int .Values.gpus }}cuda:{{ until (int .Values.gpus) | join "," }}{{ else }}cpu{{ end -}}
{{- end }}
