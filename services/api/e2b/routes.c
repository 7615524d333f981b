#include "e2b/routes.h"

#include "e2b/routes/files.h"
#include "e2b/routes/network.h"
#include "e2b/routes/process.h"
#include "e2b/routes/sandboxes.h"
#include "e2b/routes/secrets.h"
#include "e2b/routes/templates.h"
#include "e2b/routes/volumes.h"

const struct e2b_route e2b_routes[] = {
#include "e2b/routes/files.def"
#include "e2b/routes/network.def"
#include "e2b/routes/process.def"
#include "e2b/routes/sandboxes.def"
#include "e2b/routes/secrets.def"
#include "e2b/routes/templates.def"
#include "e2b/routes/volumes.def"
    {0},
};

const struct e2b_refusal e2b_refusals[] = {
    {"/teams/*", "teams, a feature of E2B's hosted accounts: use organizations and projects"},
    {"/access-tokens/*", "browser login, a feature of E2B's hosted accounts: use an API key"},
    {"/api-keys/*", "teams' keys, a feature of E2B's hosted accounts: use `spaceport key`"},
    {0},
};
