-- What E2B's dialect needs of sandboxes.

-- What tokens are made from (services/api/core/token.h). The first api to start makes it.
CREATE TABLE token_key (only_row boolean PRIMARY KEY DEFAULT true, key text NOT NULL);

-- The order in which sandboxes are tried for a signed URL that names none.
CREATE INDEX sandboxes_running_first ON sandboxes ((state <> 'running'), id DESC)
    WHERE state <> 'deleted';

-- Who may reach its ports by host name (services/api/e2b/network.h). NULL is private.
ALTER TABLE sandboxes ADD ingress jsonb;
