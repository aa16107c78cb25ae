//! Narrows the samples of a file to a scope, which a live run leaves to the kernel.

use std::rc::Rc;

use memsrc_common::Op;

use crate::{
    error::{Kind, Result},
    names::Target,
    number::count_of,
    profile::{ByOwner, Key, Mode, Operations, Owner, Profile, Run, Scope, Selector, Tally},
};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub scope: Scope,
    pub operations: Operations,
}

impl Selection {
    /// The keys that owners must have for it.
    pub fn keys(&self) -> Vec<Key> {
        let scope = &self.scope;
        let keys = [(!scope.pids.is_empty(), Key::Pid), (scope.cpus.is_some(), Key::Cpu)];
        let of_cgroups = scope.cgroups.iter().map(|selector| match selector {
            Selector::Cgroup(_) => Key::Cgroup,
            Selector::Container(_) => Key::Container,
            Selector::Pod(_) => Key::Pod,
        });
        keys.into_iter()
            .filter_map(|(wanted, key)| wanted.then_some(key))
            .chain(of_cgroups)
            .collect()
    }

    /// `not_memory` is the run's by owner, where that is known.
    pub fn apply(
        self,
        run: &mut Run,
        profile: &mut Profile,
        not_memory: &ByOwner<u64>,
    ) -> Result<()> {
        if !self.keys().is_empty() {
            let admits = self.admits(&mut profile.owners.keys())?;
            profile.owners.retain(|owner, _| admits(owner));
            if !not_memory.is_empty() {
                run.not_memory = not_memory
                    .iter()
                    .filter(|(owner, _)| admits(owner))
                    .map(|(_, samples)| samples)
                    .sum();
            } else if run.not_memory > 0 {
                run.notes.push(
                    "The samples that did not touch memory are those of the whole file.".into(),
                );
            }
            if !profile.other.is_empty() {
                let samples = count_of(profile.other.samples(), "sample");
                run.notes.push(format!("The file has {samples} without an owner, which may belong in this scope and are left out."));
                (profile.other, profile.unlisted) = (Tally::default(), 0);
            }
        }
        if self.operations != Operations::All {
            self.keep_operations(run, profile)?;
        }
        let Scope { pids, cgroups, cpus, mode, .. } = self.scope;
        let scope = &mut run.scope;
        if !pids.is_empty() {
            scope.pids = pids;
        }
        if !cgroups.is_empty() {
            scope.cgroups = cgroups;
        }
        scope.cpus = cpus.or(scope.cpus.take());
        scope.mode = if mode == Mode::Both { scope.mode } else { mode };
        Ok(())
    }

    /// Whether an owner is in scope. Names are looked for among `all`.
    fn admits(
        &self,
        all: &mut dyn Iterator<Item = &Owner>,
    ) -> Result<impl Fn(&Owner) -> bool + use<'_>> {
        let scope = &self.scope;
        let cgroups: Vec<_> = all
            .take(if scope.cgroups.is_empty() { 0 } else { usize::MAX })
            .map(Owner::as_cgroup)
            .collect();
        let cgroups: Vec<_> = cgroups.iter().map(Rc::as_ref).collect();
        let targets = scope.cgroups.iter().map(|selector| Target::among(selector, &cgroups));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        Ok(move |owner: &Owner| self.admits_among(owner, &targets))
    }

    /// The same before all owners are known, when a name cannot yet be found ambiguous.
    pub fn may_admit(&self, owner: &Owner) -> bool {
        let targets = self
            .scope
            .cgroups
            .iter()
            .filter_map(|selector| Target::among(selector, &[&owner.as_cgroup()]).ok());
        self.admits_among(owner, &targets.collect::<Vec<_>>())
    }

    pub fn admits_among(&self, owner: &Owner, targets: &[Target]) -> bool {
        let scope = &self.scope;
        (scope.pids.is_empty()
            || owner.process.is_some_and(|process| scope.pids.contains(&process.pid)))
            && scope
                .cpus
                .as_ref()
                .is_none_or(|cpus| owner.cpu.is_some_and(|cpu| cpus.contains(cpu)))
            && (scope.cgroups.is_empty()
                || targets.iter().any(|target| target.covers(&owner.as_cgroup())))
    }

    fn keep_operations(&self, run: &mut Run, profile: &mut Profile) -> Result<()> {
        let sampling = &mut run.sampling;
        if matches!(sampling.main_op(), Op::Fault | Op::Event)
            || ![Operations::All, self.operations].contains(&sampling.operations)
        {
            return Err(Kind::Failed
                .because(format!("the file has only {}s", sampling.main_op().name()))
                .remedy("Leave out -t."));
        }
        sampling.operations = self.operations;
        sampling.reported = self.operations.choose(sampling.reported, sampling.of_stores);
        for tally in profile.owners.values_mut().map(Rc::make_mut).chain([&mut profile.other]) {
            tally.retain(|op| self.operations.include(op));
        }
        profile.owners.retain(|_, tally| !tally.is_empty());
        profile.unlisted = profile.unlisted.min(profile.other.samples());
        Ok(())
    }
}
