# RDS, ElastiCache, and the secret that holds their logins.

resource "random_password" "this" {
  for_each = toset(["postgres", "redis"])
  length   = 48
  special  = false
}

resource "aws_security_group" "databases" {
  name_prefix = "${var.name}-databases-"
  vpc_id      = aws_vpc.this.id
}

resource "aws_vpc_security_group_ingress_rule" "databases" {
  for_each                     = { postgres = 5432, redis = 6379 }
  security_group_id            = aws_security_group.databases.id
  referenced_security_group_id = aws_security_group.control.id
  ip_protocol                  = "tcp"
  from_port                    = each.value
  to_port                      = each.value
}

resource "aws_db_subnet_group" "this" {
  name       = var.name
  subnet_ids = local.private_subnets
}

resource "aws_db_parameter_group" "this" {
  name_prefix = "${var.name}-"
  family      = "postgres15"

  parameter {
    name  = "rds.force_ssl"
    value = "1"
  }

  # Parameters hold sandboxes' environments.
  parameter {
    name  = "log_parameter_max_length"
    value = "0"
  }
}

resource "aws_db_instance" "this" {
  identifier                = var.name
  engine                    = "postgres"
  engine_version            = "15"
  instance_class            = var.database_instance_class
  db_name                   = "spaceport"
  username                  = "spaceport"
  password                  = random_password.this["postgres"].result
  multi_az                  = true
  storage_type              = "gp3"
  storage_encrypted         = true
  allocated_storage         = 100
  max_allocated_storage     = 2000
  backup_retention_period   = 14
  deletion_protection       = var.deletion_protection
  final_snapshot_identifier = "${var.name}-final"
  db_subnet_group_name      = aws_db_subnet_group.this.name
  parameter_group_name      = aws_db_parameter_group.this.name
  vpc_security_group_ids    = [aws_security_group.databases.id]
}

resource "aws_elasticache_subnet_group" "this" {
  name       = var.name
  subnet_ids = local.private_subnets
}

# One shard: the services do not speak Redis Cluster. It holds nothing that needs a backup.
resource "aws_elasticache_replication_group" "this" {
  replication_group_id       = var.name
  description                = "Spaceport's queue and events"
  engine                     = "redis"
  engine_version             = "7.1"
  node_type                  = var.redis_node_type
  num_cache_clusters         = 2
  automatic_failover_enabled = true
  multi_az_enabled           = true
  at_rest_encryption_enabled = true
  transit_encryption_enabled = true
  auth_token                 = random_password.this["redis"].result
  subnet_group_name          = aws_elasticache_subnet_group.this.name
  security_group_ids         = [aws_security_group.databases.id]
}

resource "aws_secretsmanager_secret" "login" {
  for_each    = toset(["database-url", "redis-password"])
  name_prefix = "${var.name}/platform/${each.key}-"
}

resource "aws_secretsmanager_secret_version" "login" {
  for_each = {
    database-url   = "postgresql://spaceport:${random_password.this["postgres"].result}@${aws_db_instance.this.endpoint}/spaceport?sslmode=verify-full"
    redis-password = random_password.this["redis"].result
  }
  secret_id     = aws_secretsmanager_secret.login[each.key].id
  secret_string = each.value
}
