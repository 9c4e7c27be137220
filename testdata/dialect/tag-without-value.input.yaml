apiVersion: v1
kind: Secret
metadata:
  name: a
stringData:
  password: !Xy7pass
