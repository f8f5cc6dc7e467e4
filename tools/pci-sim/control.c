// SPDX-License-Identifier: GPL-2.0-only
/* The files in debugfs with which a test plugs cards in, watches them and breaks them. */
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "pci_sim.h"

#define MAX_COMMAND 512

static struct dentry *directory;

static int plug(char *text)
{
	struct sim_card card;

	return sim_card_parse(text, &card) ?: sim_plug(&card);
}

static int unplug(char *text)
{
	struct sim_address address;

	return sim_address_parse(strim(text), &address) ?: sim_unplug(&address);
}

static ssize_t write_command(struct file *file, const char __user *buffer, size_t size, loff_t *offset)
{
	int (*command)(char *text) = file->private_data;
	char *text;
	int error;

	if (size > MAX_COMMAND)
		return -E2BIG;
	text = memdup_user_nul(buffer, size);
	if (IS_ERR(text))
		return PTR_ERR(text);
	error = command(text);
	kfree(text);
	return error ?: size;
}

static const struct file_operations command_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.write = write_command,
};

/* A reset that the card ignores fails with ENOTTY after a minute. This gives the same error at once. */
static int set_reset_fails(void *data, u64 fails)
{
	const struct sim_address *at = &((struct sim_function *)data)->card.address;
	struct pci_dev *pdev = pci_get_domain_bus_and_slot(at->domain, at->bus, at->devfn);

	if (!pdev)
		return -ENODEV;
	if (fails)
		pdev->dev_flags |= PCI_DEV_FLAGS_NO_FLR_RESET;
	else
		pdev->dev_flags &= ~PCI_DEV_FLAGS_NO_FLR_RESET;
	pci_dev_put(pdev);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(reset_fails_fops, NULL, set_reset_fails, "%llu\n");

void sim_controls_add(struct sim_function *function)
{
	const struct sim_address *at = &function->card.address;
	char name[32];

	snprintf(name, sizeof(name), "%04x:%02x:%02x.%x", at->domain, at->bus, PCI_SLOT(at->devfn),
		 PCI_FUNC(at->devfn));
	function->controls = debugfs_create_dir(name, directory);
	debugfs_create_u32("resets", 0400, function->controls, &function->resets);
	debugfs_create_u64("memory", 0600, function->controls, &function->memory);
	debugfs_create_bool("off_bus", 0600, function->controls, &function->off_bus);
	debugfs_create_file_unsafe("reset_fails", 0200, function->controls, function, &reset_fails_fops);
}

void sim_controls_init(void)
{
	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("plug", 0200, directory, plug, &command_fops);
	debugfs_create_file("unplug", 0200, directory, unplug, &command_fops);
}

void sim_controls_exit(void)
{
	debugfs_remove_recursive(directory);
}
