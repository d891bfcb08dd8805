# The benchmark's baseline: the list of nodes that `keelwright addresses` prints for Azure.

variable "cluster" {
  type = string
}

variable "network" {
  type = string
}

variable "pools" {
  type = list(object({ name = string, count = number }))
}

locals {
  # A /24 for each pool, with its nodes from .11.
  subnets = [for position, pool in var.pools : cidrsubnet(var.network, 10, position)]
}

output "nodes" {
  value = flatten([
    for position, pool in var.pools : [
      for index in range(pool.count) : {
        name    = format("%s-%s-%02d", var.cluster, pool.name, index + 1)
        address = cidrhost(local.subnets[position], 11 + index)
      }
    ]
  ])
}
