//! The dialog that shows the changes of `doctor --fix`, and applies them.

use super::{App, Overlay};
use crate::diagnostic::Diagnostic;
use crate::ops::doctor::patch::Patch;
use crate::tui::theme::Role;
use crate::tui::work::{Lane, Task};

impl App {
    pub(super) fn propose_patch(&mut self) {
        let Some(target_info) = &self.target_info else {
            return;
        };
        let task = Task::ProposePatch {
            workspace: target_info.workspace.clone(),
            models: self.list.chosen(),
            is_online: target_info.outage.is_none(),
        };
        self.start(Lane::Patch, task);
        self.show(Overlay::Patch(None));
    }

    pub(super) fn take_patch(&mut self, patch: Patch) {
        let mut overlays = self.layers.iter_mut().map(|layer| &mut layer.overlay);
        if let Some(overlay) = overlays.find(|overlay| matches!(overlay, Overlay::Patch(_))) {
            *overlay = Overlay::Patch(Some(patch));
        }
    }

    pub(super) fn apply_patch(&mut self) {
        if let Some(Overlay::Patch(Some(patch))) = self.overlay()
            && !patch.files.is_empty()
        {
            let task = Task::ApplyPatch(patch.clone());
            self.layers.pop();
            self.start(Lane::Patch, task);
        }
    }

    pub(super) fn fail_patch(&mut self, error: &Diagnostic) {
        self.layers
            .retain(|layer| !matches!(layer.overlay, Overlay::Patch(_)));
        self.say(Role::Bad, error.to_string());
    }
}
