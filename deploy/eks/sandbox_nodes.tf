# The machines that run sandboxes. They are an Auto Scaling group of our own, because a managed node
# group does not wait for a DaemonSet before it terminates a machine. They run Ubuntu, because Amazon
# Linux 2023 has no btrfs-progs.

locals {
  sandbox_group = "${var.name}-sandboxes"
  drain_hook    = "drain"
  sandbox_label = { "spaceport/role" = "node" }
}

data "aws_ec2_instance_type" "sandbox" {
  instance_type = var.sandbox_instance_type
}

data "aws_ssm_parameter" "ubuntu" {
  count = var.sandbox_ami == null ? 1 : 0
  name  = "/aws/service/canonical/ubuntu/eks/24.04/${var.kubernetes_version}/stable/current/amd64/hvm/ebs-gp3/ami-id"
}

resource "aws_iam_instance_profile" "sandbox" {
  name_prefix = "${local.sandbox_group}-"
  role        = aws_iam_role.this["sandbox-node"].name
}

resource "aws_eks_access_entry" "sandbox" {
  cluster_name  = aws_eks_cluster.this.name
  principal_arn = aws_iam_role.this["sandbox-node"].arn
  type          = "EC2_LINUX"
}

resource "aws_launch_template" "sandbox" {
  name_prefix            = "${local.sandbox_group}-"
  image_id               = var.sandbox_ami != null ? var.sandbox_ami : data.aws_ssm_parameter.ubuntu[0].insecure_value
  instance_type          = var.sandbox_instance_type
  vpc_security_group_ids = [local.cluster_group]

  user_data = base64encode(templatefile("${path.module}/node/cloud-config.yaml.tftpl", {
    boot              = file("${path.module}/node/boot")
    await_termination = file("${path.module}/node/await-termination")
    environment = {
      AWS_DEFAULT_REGION = var.region
      CLUSTER            = aws_eks_cluster.this.name
      CLUSTER_ENDPOINT   = aws_eks_cluster.this.endpoint
      CLUSTER_CA         = aws_eks_cluster.this.certificate_authority[0].data
      CLUSTER_DNS        = cidrhost(local.service_cidr, 10)
      GROUP              = local.sandbox_group
      HOOK               = local.drain_hook
      METADATA_URL       = "http://169.254.169.254"
      RUN_DIR            = "/run/spaceport"
    }
  }))

  iam_instance_profile {
    arn = aws_iam_instance_profile.sandbox.arn
  }

  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  tag_specifications {
    resource_type = "instance"
    tags          = { Name = local.sandbox_group, "kubernetes.io/cluster/${var.name}" = "owned" }
  }

  dynamic "cpu_options" {
    for_each = var.nested_virtualization ? [1] : []

    content {
      nested_virtualization = "enabled"
    }
  }

  block_device_mappings {
    device_name = "/dev/sda1"

    ebs {
      volume_size = 100
      volume_type = "gp3"
      encrypted   = true
    }
  }

  lifecycle {
    precondition {
      condition     = data.aws_ec2_instance_type.sandbox.bare_metal != var.nested_virtualization
      error_message = "Sandboxes need KVM: choose either a bare-metal sandbox_instance_type, or nested_virtualization."
    }

    precondition {
      condition     = data.aws_ec2_instance_type.sandbox.instance_storage_supported && contains(data.aws_ec2_instance_type.sandbox.supported_architectures, "x86_64")
      error_message = "The sandbox_instance_type must be x86_64, and have local disks for the pool."
    }
  }
}

resource "aws_autoscaling_group" "sandbox" {
  name                      = local.sandbox_group
  vpc_zone_identifier       = local.private_subnets
  min_size                  = var.sandbox_nodes
  desired_capacity          = var.sandbox_nodes
  max_size                  = var.sandbox_nodes * 2
  suspended_processes       = ["AZRebalance"]
  wait_for_capacity_timeout = "30m"

  # Bare metal is slow to boot, and must have joined before the next machine is drained.
  default_instance_warmup   = 1200
  health_check_grace_period = 1200

  launch_template {
    id      = aws_launch_template.sandbox.id
    version = aws_launch_template.sandbox.latest_version
  }

  # A new machine is up before an old one goes, so that its sandboxes have somewhere to move.
  instance_refresh {
    strategy = "Rolling"

    preferences {
      min_healthy_percentage = 100
      max_healthy_percentage = 110
    }
  }

  depends_on = [aws_eks_access_entry.sandbox, aws_eks_addon.before_nodes]
}

# node/await-termination ends the wait as soon as the node is empty.
resource "aws_autoscaling_lifecycle_hook" "drain" {
  name                   = local.drain_hook
  autoscaling_group_name = aws_autoscaling_group.sandbox.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = var.drain_timeout_s
  default_result         = "CONTINUE"
}
