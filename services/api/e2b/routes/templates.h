/* The handlers that templates.def names. */
#pragma once

#include "e2b/call.h"

int e2b_reserve_build(struct e2b_call *call, struct error *err);
int e2b_start_build(struct e2b_call *call, struct error *err);
int e2b_get_build(struct e2b_call *call, struct error *err);
int e2b_offer_upload(struct e2b_call *call, struct error *err);
int e2b_take_upload(struct e2b_call *call, struct error *err);
int e2b_find_template(struct e2b_call *call, struct error *err);
int e2b_assign_tags(struct e2b_call *call, struct error *err);
int e2b_remove_tags(struct e2b_call *call, struct error *err);
int e2b_list_tags(struct e2b_call *call, struct error *err);
int e2b_list_builds(struct e2b_call *call, struct error *err);
int e2b_list_all_templates(struct e2b_call *call, struct error *err);
int e2b_list_templates(struct e2b_call *call, struct error *err);
int e2b_list_shared_templates(struct e2b_call *call, struct error *err);
int e2b_get_template(struct e2b_call *call, struct error *err);
int e2b_publish_template(struct e2b_call *call, struct error *err);
int e2b_delete_template(struct e2b_call *call, struct error *err);
