from django.utils.translation import gettext_lazy as _
from horizon import tables

from cyborg_dashboard import access, profiles
from cyborg_dashboard.listing import DialogLink

_PANEL = "device_profiles"


class Create(tables.LinkAction):
    name = "create_profile"
    verbose_name = _("Create Device Profile")
    url = f"horizon:admin:{_PANEL}:create"
    policy_rules = access.rules("device_profile:create")
    icon = "plus"
    action_type = "default"


class Edit(DialogLink):
    name = "edit_profile"
    verbose_name = _("Edit Profile")
    panel = _PANEL
    policy_rules = access.rules("device_profile:update")


class Copy(tables.LinkAction):
    name = "copy_profile"
    verbose_name = _("Copy and Change")
    url = f"horizon:admin:{_PANEL}:copy"
    policy_rules = Create.policy_rules


class Delete(DialogLink):
    name = "delete_profile"
    verbose_name = _("Delete Profile")
    panel = _PANEL
    policy_rules = access.rules("device_profile:delete")
    action_type = "danger"


class Profiles(profiles.Profiles):
    empty_message = _("There are no device profiles yet.")

    class Meta(profiles.Profiles.Meta):
        table_actions = (Create,)
        row_actions = (Edit, Copy, Delete)
        multi_select = False
