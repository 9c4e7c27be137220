# In file order, this comes before both its CRD and its namespace.
apiVersion: demo.example.com/v1
kind: Greeting
metadata:
  name: hello
  namespace: demo
spec:
  text: Hello from a cluster that was empty a moment ago
