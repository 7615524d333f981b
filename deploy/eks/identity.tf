# Who may do what. The machines' roles reach no data: the store and the broker have roles of their
# own, through EKS Pod Identity.

locals {
  account = data.aws_caller_identity.this.account_id

  # Organizations' secrets are named NAME/orgs/ORG_ID/..., apart from the platform's own.
  org_secrets = "${local.arn}:secretsmanager:${var.region}:${local.account}:secret:${var.name}/orgs"

  node_policies = ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"]

  roles = {
    cluster      = { service = "eks", policies = ["AmazonEKSClusterPolicy"] }
    control-node = { service = "ec2", policies = local.node_policies }
    sandbox-node = { service = "ec2", policies = local.node_policies }
    store        = { service = "pods.eks", policies = [] }
    broker       = { service = "pods.eks", policies = [] }
  }

  statements = {
    sandbox-node = [{
      Action   = ["autoscaling:CompleteLifecycleAction"]
      Resource = "${local.arn}:autoscaling:${var.region}:${local.account}:autoScalingGroup:*:autoScalingGroupName/${local.sandbox_group}"
    }]
    store = [
      { Action = ["s3:ListBucket"], Resource = aws_s3_bucket.this.arn },
      { Action = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], Resource = "${aws_s3_bucket.this.arn}/*" },
    ]
    broker = [{ Action = ["secretsmanager:GetSecretValue"], Resource = "${local.org_secrets}/*" }]
  }
}

resource "aws_iam_role" "this" {
  for_each    = local.roles
  name_prefix = "${var.name}-${each.key}-"

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "${each.value.service}.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
    }]
  })
}

resource "aws_iam_role_policy_attachment" "this" {
  for_each = merge([
    for role, given in local.roles : {
      for policy in given.policies : "${role} ${policy}" => { role = role, policy = policy }
    }
  ]...)
  role       = aws_iam_role.this[each.value.role].name
  policy_arn = "${local.arn}:iam::aws:policy/${each.value.policy}"
}

resource "aws_iam_role_policy" "this" {
  for_each = local.statements
  name     = each.key
  role     = aws_iam_role.this[each.key].name

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in each.value : merge({ Effect = "Allow" }, statement)]
  })
}

resource "aws_eks_pod_identity_association" "this" {
  for_each        = { store = "spaceport-node", broker = "spaceport-broker" }
  cluster_name    = aws_eks_cluster.this.name
  namespace       = var.namespace
  service_account = each.value
  role_arn        = aws_iam_role.this[each.key].arn
}
