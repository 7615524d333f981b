#include "objects/configured.h"

#include "settings/settings.h"

/* An endpoint without a bucket is a mistake, not a wish for the directory. */
bool objects_are_in_s3(void)
{
    return settings.s3_bucket[0] || settings.s3_endpoint[0];
}

int objects_open_configured_s3(struct objects **ret, struct error *err)
{
    const struct s3_config s3 = {
        .endpoint = settings.s3_endpoint,
        .bucket = settings.s3_bucket,
        .region = settings.s3_region,
        .prefix = settings.s3_prefix,
        .access_key_id = settings.s3_access_key_id,
        .secret_access_key = settings.s3_secret_access_key,
        .ca_file = settings.s3_ca_file,
        .path_style = settings.s3_path_style,
        .timeout_s = settings.s3_timeout_s,
        .key_url = settings.aws_container_url,
        .key_token_file = settings.aws_container_token_file,
    };
    return objects_open_s3(&s3, ret, err);
}
