# EKS, its add-ons, and the managed nodes that run the api, the scheduler and the broker.

locals {
  cluster_group = aws_eks_cluster.this.vpc_config[0].cluster_security_group_id
  service_cidr  = "172.20.0.0/16"
  control_label = { "spaceport/role" = "control" }
}

resource "aws_eks_cluster" "this" {
  name                          = var.name
  version                       = var.kubernetes_version
  role_arn                      = aws_iam_role.this["cluster"].arn
  bootstrap_self_managed_addons = false
  enabled_cluster_log_types     = ["audit", "authenticator"]

  access_config {
    authentication_mode                         = "API"
    bootstrap_cluster_creator_admin_permissions = true
  }

  kubernetes_network_config {
    service_ipv4_cidr = local.service_cidr
  }

  vpc_config {
    subnet_ids              = local.private_subnets
    endpoint_private_access = true
    endpoint_public_access  = length(var.admin_cidrs) > 0
    public_access_cidrs     = length(var.admin_cidrs) > 0 ? var.admin_cidrs : null
  }

  depends_on = [aws_iam_role_policy_attachment.this, aws_route_table_association.private]
}

resource "aws_eks_addon" "before_nodes" {
  for_each = {
    vpc-cni                = jsonencode({ enableNetworkPolicy = "true" })
    kube-proxy             = null
    eks-pod-identity-agent = null
  }
  cluster_name         = aws_eks_cluster.this.name
  addon_name           = each.key
  configuration_values = each.value
}

resource "aws_eks_addon" "coredns" {
  cluster_name = aws_eks_cluster.this.name
  addon_name   = "coredns"
  depends_on   = [aws_eks_node_group.control]
}

# The databases admit this group alone, which sandbox nodes are not in.
resource "aws_security_group" "control" {
  name_prefix = "${var.name}-control-"
  vpc_id      = aws_vpc.this.id
}

resource "aws_launch_template" "control" {
  name_prefix            = "${var.name}-control-"
  vpc_security_group_ids = [local.cluster_group, aws_security_group.control.id]

  # One hop keeps pods from the machine's own role.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = "/dev/xvda"

    ebs {
      volume_size = 50
      volume_type = "gp3"
      encrypted   = true
    }
  }
}

resource "aws_eks_node_group" "control" {
  cluster_name           = aws_eks_cluster.this.name
  node_group_name_prefix = "control-"
  version                = aws_eks_cluster.this.version
  node_role_arn          = aws_iam_role.this["control-node"].arn
  subnet_ids             = local.private_subnets
  ami_type               = "AL2023_x86_64_STANDARD"
  instance_types         = [var.control_instance_type]
  labels                 = local.control_label

  launch_template {
    id      = aws_launch_template.control.id
    version = aws_launch_template.control.latest_version
  }

  scaling_config {
    min_size     = 2
    desired_size = 3
    max_size     = 6
  }

  lifecycle {
    create_before_destroy = true
  }

  depends_on = [aws_eks_addon.before_nodes]
}
