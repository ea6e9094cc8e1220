apiVersion: 1
providers:
  - name: fencepost
    type: file
    options:
      path: /etc/fencepost
