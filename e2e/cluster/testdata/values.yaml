provider: metal
# Two would leave an emulated node little time for the rest.
controller: {replicas: 1}
metal:
  config:
    pools:
      - name: public
        addresses: [192.0.2.100-192.0.2.110]
