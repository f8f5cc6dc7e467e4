// SPDX-License-Identifier: GPL-2.0-only
/* The configuration space of one function: a PCIe integrated endpoint with no BARs and no interrupts. */
#include "pci_sim.h"

/* Where each capability is. */
#define POWER	0x40
#define EXPRESS	0x50
#define SERIAL	0x100
#define SRIOV	0x110

/* 4 KiB, 8 KiB, 64 KiB, 256 KiB, 1 MiB and 4 MiB, as the specification requires. */
#define SRIOV_PAGE_SIZES 0x553

static void put(struct sim_function *function, int where, int size, u64 value)
{
	for (int i = 0; i < size; i++)
		function->config[where + i] = value >> (8 * i);
}

static u32 get(const struct sim_function *function, int where, int size)
{
	u32 value = 0;

	for (int i = 0; i < size; i++)
		value |= (u32)function->config[where + i] << (8 * i);
	return value;
}

static u32 extended_header(u16 id, int next)
{
	return id | 1 << 16 | next << 20;
}

static void put_header(struct sim_function *function)
{
	const struct sim_card *card = &function->card;

	/* A VF has no ids of its own: its PF states them. */
	put(function, PCI_VENDOR_ID, 2, function->pf ? 0xffff : card->vendor);
	put(function, PCI_DEVICE_ID, 2, function->pf ? 0xffff : card->device);
	put(function, PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
	put(function, PCI_CLASS_DEVICE, 2, card->class);
	put(function, PCI_SUBSYSTEM_VENDOR_ID, 2, SIM_VENDOR);
	put(function, PCI_SUBSYSTEM_ID, 2, card->mdev_types ? SIM_SUBSYSTEM_MDEV : SIM_SUBSYSTEM_PLAIN);
	put(function, PCI_CAPABILITY_LIST, 1, POWER);
}

static void put_capabilities(struct sim_function *function)
{
	put(function, POWER, 2, PCI_CAP_ID_PM | EXPRESS << 8);
	put(function, POWER + PCI_PM_PMC, 2, 3);
	/* Without this bit the kernel would take a trip through D3hot for a reset. */
	put(function, POWER + PCI_PM_CTRL, 2, PCI_PM_CTRL_NO_SOFT_RESET);

	put(function, EXPRESS, 2, PCI_CAP_ID_EXP);
	put(function, EXPRESS + PCI_EXP_FLAGS, 2, 2 | PCI_EXP_TYPE_RC_END << 4);
	put(function, EXPRESS + PCI_EXP_DEVCAP, 4, function->card.no_reset ? 0 : PCI_EXP_DEVCAP_FLR);
}

static void put_extended_capabilities(struct sim_function *function)
{
	const struct sim_card *card = &function->card;

	/* The list has to start here, so a card with no serial number has the null capability. */
	put(function, SERIAL, 4, extended_header(card->serial ? PCI_EXT_CAP_ID_DSN : 0, card->vfs ? SRIOV : 0));
	put(function, SERIAL + 4, 8, card->serial);
	if (!card->vfs)
		return;
	put(function, SRIOV, 4, extended_header(PCI_EXT_CAP_ID_SRIOV, 0));
	put(function, SRIOV + PCI_SRIOV_INITIAL_VF, 2, card->vfs);
	put(function, SRIOV + PCI_SRIOV_TOTAL_VF, 2, card->vfs);
	put(function, SRIOV + PCI_SRIOV_FUNC_LINK, 1, PCI_FUNC(card->address.devfn));
	put(function, SRIOV + PCI_SRIOV_VF_OFFSET, 2, card->vf_offset);
	put(function, SRIOV + PCI_SRIOV_VF_STRIDE, 2, 1);
	put(function, SRIOV + PCI_SRIOV_VF_DID, 2, card->vf_device);
	put(function, SRIOV + PCI_SRIOV_SUP_PGSIZE, 4, SRIOV_PAGE_SIZES);
}

void sim_config_init(struct sim_function *function)
{
	memset(function->config, 0, sizeof(function->config));
	put_header(function);
	put_capabilities(function);
	if (!function->pf)
		put_extended_capabilities(function);
}

static u8 writable_bits(const struct sim_function *function, int where)
{
	switch (where) {
	case PCI_COMMAND:
	case PCI_COMMAND + 1:
	case EXPRESS + PCI_EXP_DEVCTL:
		return 0xff;
	case EXPRESS + PCI_EXP_DEVCTL + 1:
		return (u8)~(PCI_EXP_DEVCTL_BCR_FLR >> 8);
	case POWER + PCI_PM_CTRL:
		return PCI_PM_CTRL_STATE_MASK;
	case SRIOV + PCI_SRIOV_CTRL:
	case SRIOV + PCI_SRIOV_NUM_VF:
	case SRIOV + PCI_SRIOV_SYS_PGSIZE:
		return function->card.vfs ? 0xff : 0;
	default:
		return 0;
	}
}

static bool answers(const struct sim_function *function)
{
	const struct sim_function *pf = function->pf;

	if (function->off_bus)
		return false;
	return !pf || (!pf->off_bus && (get(pf, SRIOV + PCI_SRIOV_CTRL, 2) & PCI_SRIOV_CTRL_VFE) &&
		       function->vf_index < get(pf, SRIOV + PCI_SRIOV_NUM_VF, 2));
}

u32 sim_config_read(const struct sim_function *function, int where, int size)
{
	return function && answers(function) ? get(function, where, size) : GENMASK(8 * size - 1, 0);
}

void sim_config_write(struct sim_function *function, int where, int size, u32 value)
{
	if (!function || !answers(function))
		return;
	for (int i = 0; i < size; i++) {
		u8 *byte = &function->config[where + i], writable = writable_bits(function, where + i);

		*byte = (*byte & ~writable) | ((value >> (8 * i)) & writable);
	}
	if (where == EXPRESS + PCI_EXP_DEVCTL && (value & PCI_EXP_DEVCTL_BCR_FLR) && !function->card.no_reset) {
		sim_config_init(function);
		function->memory = 0;
		function->resets++;
	}
}
