# `tofu test` applies the whole configuration to a mock that has the real provider's schema and
# checks of arguments. It sends nothing to AWS.

mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws", dns_suffix = "example.test" }
  }

  mock_data "aws_caller_identity" {
    defaults = { account_id = "123456789012" }
  }

  mock_data "aws_ssm_parameter" {
    defaults = { insecure_value = "ami-0123456789abcdef0" }
  }

  mock_data "aws_ec2_instance_type" {
    defaults = {
      bare_metal                 = true
      instance_storage_supported = true
      supported_architectures    = ["x86_64"]
      memory_size                = 524288
    }
  }

  mock_resource "aws_eks_cluster" {
    defaults = {
      endpoint              = "https://cluster.example.test"
      certificate_authority = [{ data = "Y2E=" }]
    }
  }

  mock_resource "aws_eks_node_group" {
    defaults = {
      resources = [{ autoscaling_groups = [{ name = "control" }], remote_access_security_group_id = "" }]
    }
  }

  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::123456789012:role/mock" }
  }

  mock_resource "aws_iam_instance_profile" {
    defaults = { arn = "arn:aws:iam::123456789012:instance-profile/mock" }
  }

  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123456789abcdef0", latest_version = 1 }
  }

  mock_resource "aws_lb" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:loadbalancer/net/mock/1" }
  }

  mock_resource "aws_lb_target_group" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/mock/1" }
  }

  mock_resource "aws_s3_bucket" {
    defaults = { arn = "arn:aws:s3:::spaceport-mock", bucket = "spaceport-mock" }
  }

  mock_resource "aws_elasticache_replication_group" {
    defaults = { primary_endpoint_address = "redis.example.test" }
  }
}

variables {
  region       = "eu-west-1"
  zones        = ["eu-west-1a", "eu-west-1b", "eu-west-1c"]
  domain       = "example.test"
  zone_id      = "Z0123456789"
  client_cidrs = ["192.0.2.0/24"]
  admin_cidrs  = ["198.51.100.0/24"]
}

run "nested_virtualization_on_bare_metal_is_refused" {
  command = plan

  variables {
    nested_virtualization = true
  }

  expect_failures = [aws_launch_template.sandbox]
}

run "reference" {
  assert {
    condition     = length(aws_launch_template.sandbox.user_data) * 3 / 4 <= 16384
    error_message = "EC2 takes 16 KiB of user data."
  }

  assert {
    condition     = strcontains(base64decode(aws_launch_template.sandbox.user_data), "HOOK=${aws_autoscaling_lifecycle_hook.drain.name}\n")
    error_message = "A node must know the hook that waits for it."
  }

  assert {
    condition     = contains([for each in yamldecode(base64decode(aws_launch_template.sandbox.user_data)).write_files : each.content], file("node/boot"))
    error_message = "The boot script must reach the node unchanged."
  }

  assert {
    condition     = alltrue([for rule in aws_vpc_security_group_ingress_rule.databases : !contains(aws_launch_template.sandbox.vpc_security_group_ids, rule.referenced_security_group_id)])
    error_message = "Sandbox nodes must not reach the databases."
  }

  assert {
    condition     = alltrue([for secret in aws_secretsmanager_secret.login : !strcontains(local.org_secrets, dirname(secret.name_prefix))])
    error_message = "The broker's role must not read the platform's own secrets."
  }

  assert {
    condition     = alltrue([for password in random_password.this : !strcontains(output.helm_values, nonsensitive(password.result))])
    error_message = "The chart's values must hold no password."
  }
}
