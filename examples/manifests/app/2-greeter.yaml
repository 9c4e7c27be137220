apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
  namespace: demo
spec:
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      serviceAccountName: greeter
      containers:
        - name: greeter
          image: example.com/greeter:1
