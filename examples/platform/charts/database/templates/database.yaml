apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  DB_PASSWORD: {{ required "password is required" .Values.password | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
        - name: database
          image: registry.example.com/database:17
          envFrom:
            - secretRef: {name: {{ .Release.Name }}}
