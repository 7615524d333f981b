output "helm_values" {
  description = "The chart's values, but for the image and RDS's certificates. It holds no secret."

  value = yamlencode({
    redis = { address = "${aws_elasticache_replication_group.this.primary_endpoint_address}:6379", tls = true }
    s3 = {
      endpoint    = "https://s3.${var.region}.${data.aws_partition.this.dns_suffix}"
      region      = var.region
      bucket      = aws_s3_bucket.this.bucket
      pathStyle   = false
      podIdentity = true
    }
    api = {
      replicas     = 3
      nodeSelector = local.control_label
      tlsSecret    = "spaceport-public"
      service = {
        type      = "NodePort"
        nodePorts = { for plane, given in local.planes : plane => given.node_port }
      }
      settings = {
        SPACE_PUBLIC_DATA_PLANE_URL = "https://data.${var.domain}"
        SPACE_PREVIEW_URL           = "https://preview.${var.domain}"
        SPACE_E2B_DOMAIN            = "sbx.${var.domain}"
      }
    }
    scheduler = { nodeSelector = local.control_label }
    broker = {
      nodeSelector = local.control_label
      settings     = { SPACE_SECRET_LOCATORS = "${local.org_secrets}/{org}/*" }
    }
    node = {
      nodeSelector = local.sandbox_label
      # The kubelet does not count VMs. A tenth stays for it, the services and the page cache.
      settings = { SPACE_NODE_MEMORY_MIB = floor(data.aws_ec2_instance_type.sandbox.memory_size * 0.9) }
    }
  })
}

output "database_url_secret" {
  description = "The secret in Secrets Manager that holds SPACE_DATABASE_URL."
  value       = aws_secretsmanager_secret.login["database-url"].arn
}

output "redis_password_secret" {
  description = "The one that holds SPACE_REDIS_PASSWORD."
  value       = aws_secretsmanager_secret.login["redis-password"].arn
}

output "dns_records" {
  description = "Where each public name must lead. The api's certificate must cover them all."
  value       = { for name, plane in local.names : name => aws_lb.this[plane].dns_name }
}

output "egress_addresses" {
  description = "The addresses that sandboxes' connections come from."
  value       = [for address in aws_eip.nat : address.public_ip]
}
