apiVersion: v2
name: database
version: 2.1.0
