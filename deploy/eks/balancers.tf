# A Network Load Balancer for each plane. They pass TCP through and the api ends TLS, because a TLS
# listener drops a connection after 350 idle seconds and a TCP listener can wait for 6000.

locals {
  planes = {
    management = { node_port = 30443, names = ["api", "*.sbx"] }
    data       = { node_port = 30444, names = ["data", "*.preview"] }
  }
  names = merge([for plane, given in local.planes : { for name in given.names : "${name}.${var.domain}" => plane }]...)
}

resource "aws_security_group" "balancers" {
  name_prefix = "${var.name}-balancers-"
  vpc_id      = aws_vpc.this.id
}

resource "aws_vpc_security_group_ingress_rule" "clients" {
  for_each          = var.client_cidrs
  security_group_id = aws_security_group.balancers.id
  cidr_ipv4         = each.value
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}

resource "aws_vpc_security_group_egress_rule" "to_api" {
  for_each                     = local.planes
  security_group_id            = aws_security_group.balancers.id
  referenced_security_group_id = aws_security_group.control.id
  ip_protocol                  = "tcp"
  from_port                    = each.value.node_port
  to_port                      = each.value.node_port
}

resource "aws_vpc_security_group_ingress_rule" "from_balancers" {
  for_each                     = local.planes
  security_group_id            = aws_security_group.control.id
  referenced_security_group_id = aws_security_group.balancers.id
  ip_protocol                  = "tcp"
  from_port                    = each.value.node_port
  to_port                      = each.value.node_port
}

resource "aws_lb" "this" {
  for_each                         = local.planes
  name                             = "${var.name}-${each.key}"
  load_balancer_type               = "network"
  internal                         = var.internal
  subnets                          = var.internal ? local.private_subnets : [for subnet in aws_subnet.public : subnet.id]
  security_groups                  = [aws_security_group.balancers.id]
  enable_cross_zone_load_balancing = true
  depends_on                       = [aws_internet_gateway.this]
}

# The Service's traffic policy is Local, so a machine is healthy only while it has an api pod.
resource "aws_lb_target_group" "this" {
  for_each               = local.planes
  name                   = "${var.name}-${each.key}"
  vpc_id                 = aws_vpc.this.id
  protocol               = "TCP"
  port                   = each.value.node_port
  preserve_client_ip     = true
  deregistration_delay   = 120
  connection_termination = true

  health_check {
    protocol            = "TCP"
    interval            = 5
    timeout             = 4
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }

  # Failed checks stop new connections, and leave the open streams alone.
  target_health_state {
    enable_unhealthy_connection_termination = false
  }
}

resource "aws_lb_listener" "this" {
  for_each                 = local.planes
  load_balancer_arn        = aws_lb.this[each.key].arn
  protocol                 = "TCP"
  port                     = 443
  tcp_idle_timeout_seconds = 6000

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.this[each.key].arn
  }
}

resource "aws_autoscaling_attachment" "this" {
  for_each               = local.planes
  autoscaling_group_name = aws_eks_node_group.control.resources[0].autoscaling_groups[0].name
  lb_target_group_arn    = aws_lb_target_group.this[each.key].arn
}

resource "aws_route53_record" "this" {
  for_each = var.zone_id == null ? {} : local.names
  zone_id  = var.zone_id
  name     = each.key
  type     = "A"

  alias {
    name                   = aws_lb.this[each.value].dns_name
    zone_id                = aws_lb.this[each.value].zone_id
    evaluate_target_health = false
  }
}
