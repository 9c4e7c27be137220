---
apiVersion: v1
data:
  password: V1U4Mk40aW5URm5PTHRoeg==
kind: Secret
metadata:
  name: db
---
apiVersion: v1
data:
  key: ZGVRNW1COThHU3B5ZUNIYg==
kind: Secret
metadata:
  name: session
