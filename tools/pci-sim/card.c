// SPDX-License-Identifier: GPL-2.0-only
/* The text that describes a card. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/nodemask.h>
#include <linux/string.h>

#include "pci_sim.h"

/* True if `format` fills `count` fields and nothing follows them. */
#define scan_whole(text, count, format, ...) \
	(sscanf(text, format "%c", __VA_ARGS__, &(char){ 0 }) == (count))

int sim_address_parse(const char *text, struct sim_address *address)
{
	unsigned int slot, function;

	if (!scan_whole(text, 4, "%5x:%2x:%2x.%1x", &address->domain, &address->bus, &slot, &function) ||
	    slot > 0x1f || function > 7) {
		pr_err("'%s' is not an address like 0100:01:00.0\n", text);
		return -EINVAL;
	}
	address->devfn = PCI_DEVFN(slot, function);
	return 0;
}

static bool parse_mdev_shape(const char *word, struct sim_card *card)
{
	struct sim_mdev_shape shape;

	if (!scan_whole(word, 2, "mdev=%15[^:]:%4u", shape.name, &shape.cost) || !shape.cost ||
	    card->mdev_types == SIM_MAX_MDEV_TYPES)
		return false;
	card->mdev[card->mdev_types++] = shape;
	return true;
}

static bool parse_setting(const char *word, struct sim_card *card)
{
	if (!strcmp(word, "no_reset"))
		card->no_reset = true;
	else if (!strcmp(word, "no_iommu"))
		card->no_iommu = true;
	else
		return scan_whole(word, 2, "ids=%4x:%4x", &card->vendor, &card->device) ||
		       scan_whole(word, 1, "class=%4x", &card->class) ||
		       scan_whole(word, 1, "vfs=%3u", &card->vfs) ||
		       scan_whole(word, 1, "vf_device=%4x", &card->vf_device) ||
		       scan_whole(word, 1, "vf_offset=%3u", &card->vf_offset) ||
		       scan_whole(word, 1, "numa_node=%4d", &card->numa_node) ||
		       scan_whole(word, 1, "serial=%16llx", &card->serial) ||
		       scan_whole(word, 1, "netdev=%10s", card->netdev) ||
		       scan_whole(word, 1, "group=%15s", card->group) ||
		       scan_whole(word, 1, "mdev_pool=%4u", &card->mdev_pool) ||
		       parse_mdev_shape(word, card);
	return true;
}

static const char *flaw_of(const struct sim_card *card)
{
	int node = card->numa_node;

	if (card->vendor == 0 || card->vendor == 0xffff || card->vendor == PCI_VENDOR_ID_PCI_SIG)
		return "the kernel takes that vendor id for an absent device";
	if (card->vfs && (!card->vf_offset || card->address.devfn + card->vf_offset + card->vfs > SIM_DEVFNS))
		return "its VFs do not fit after it on its bus";
	if (node != NUMA_NO_NODE && (node < 0 || node >= nr_node_ids || !node_online(node)))
		return "this machine has no such NUMA node";
	if (card->mdev_types && (card->vfs || card->netdev[0]))
		return "a card with mdev types has no VFs and no netdev";
	return NULL;
}

int sim_card_parse(char *description, struct sim_card *card)
{
	char *rest = strim(description);
	const char *address = strsep(&rest, " "), *word, *flaw;

	*card = (struct sim_card){
		.vendor = SIM_VENDOR,
		.device = SIM_PF_DEVICE,
		.class = 0x1200,
		.vf_device = SIM_VF_DEVICE,
		.vf_offset = 1,
		.numa_node = NUMA_NO_NODE,
	};
	if (sim_address_parse(address, &card->address))
		return -EINVAL;
	while ((word = strsep(&rest, " "))) {
		if (*word && !parse_setting(word, card)) {
			pr_err("%s: '%s' is not a valid setting\n", address, word);
			return -EINVAL;
		}
	}
	flaw = flaw_of(card);
	if (flaw) {
		pr_err("%s: %s\n", address, flaw);
		return -EINVAL;
	}
	return 0;
}
