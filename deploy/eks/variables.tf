variable "name" {
  description = "The name of the cluster, and the start of every other name."
  type        = string
  default     = "spaceport"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,18}[a-z0-9]$", var.name))
    error_message = "The name has 2 to 20 lower-case letters, digits and hyphens, and starts with a letter."
  }
}

variable "region" {
  description = "The AWS region."
  type        = string
}

variable "zones" {
  description = "Two to four availability zones that offer sandbox_instance_type. Only add to the end."
  type        = list(string)

  validation {
    condition     = length(var.zones) >= 2 && length(var.zones) <= 4
    error_message = "Name two to four zones."
  }
}

variable "domain" {
  description = "Clients use api.DOMAIN, *.sbx.DOMAIN, data.DOMAIN and *.preview.DOMAIN. Sandboxes serve pages under it, so give it no other use."
  type        = string
}

variable "zone_id" {
  description = "The Route 53 zone to put those names in. Null: make the records yourself."
  type        = string
  default     = null
}

variable "client_cidrs" {
  description = "The IPv4 ranges that may reach the load balancers."
  type        = set(string)
}

variable "admin_cidrs" {
  description = "The IPv4 ranges that may reach the Kubernetes API. Empty: only the VPC."
  type        = list(string)
}

variable "internal" {
  description = "Whether the load balancers have only private addresses."
  type        = bool
  default     = false
}

variable "vpc_cidr" {
  description = "The new VPC's range, a /16 other than 172.20.0.0/16, which Services use."
  type        = string
  default     = "10.80.0.0/16"
}

variable "kubernetes_version" {
  description = "The version of EKS."
  type        = string
  default     = "1.34"
}

variable "namespace" {
  description = "The namespace that the chart is installed in, as the release `spaceport`."
  type        = string
  default     = "spaceport"
}

variable "control_instance_type" {
  description = "The machines of the api, the scheduler and the broker."
  type        = string
  default     = "m7i.xlarge"
}

variable "sandbox_instance_type" {
  description = "One x86_64 type with local NVMe disks. A snapshot wakes only on the CPU model that took it."
  type        = string
  default     = "m6id.metal"
}

variable "nested_virtualization" {
  description = "Ask for KVM on a type that is not bare metal. Only some types offer it."
  type        = bool
  default     = false
}

variable "sandbox_ami" {
  description = "An Ubuntu image for EKS. Null: the current one of 24.04, so an apply may replace the nodes."
  type        = string
  default     = null
}

variable "sandbox_nodes" {
  description = "How many sandbox nodes run. A drain needs room on the others."
  type        = number
  default     = 2

  validation {
    condition     = var.sandbox_nodes >= 2
    error_message = "A drain needs a second node."
  }
}

variable "drain_timeout_s" {
  description = "How long Auto Scaling waits for a node's sandboxes to leave before it terminates the node."
  type        = number
  default     = 3600

  validation {
    condition     = var.drain_timeout_s >= 30 && var.drain_timeout_s <= 7200
    error_message = "A lifecycle hook waits for 30 to 7200 seconds."
  }
}

variable "database_instance_class" {
  description = "The size of RDS."
  type        = string
  default     = "db.m7g.xlarge"
}

variable "redis_node_type" {
  description = "The size of ElastiCache."
  type        = string
  default     = "cache.m7g.large"
}

variable "deletion_protection" {
  description = "Whether RDS refuses to be deleted."
  type        = bool
  default     = true
}
