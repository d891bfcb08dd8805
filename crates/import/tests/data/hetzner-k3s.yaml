hetzner_token: HUNTER2
cluster_name: My_Shop
k3s_version: v1.29.1+k3s2
ssh_allowed_networks: [203.0.113.0/24]
api_allowed_networks: [203.0.113.0/24]
disable_flannel: true
novelty: {a: 1, b: 2}
post_create_commands: [apt-get update, tailscale up --authkey HUNTER2]
masters_pool: {instance_type: cx23, instance_count: 3, location: nbg1}
worker_node_pools:
- name: burst
  instance_type: cx33
  instance_count: 5
  location: hel1
  labels: [{key: spot, value: no}]
  taints: [{key: spot, value: 'yes:NoSchedule'}]
  autoscaling: {enabled: true, min_instances: 2, max_instances: 9}
